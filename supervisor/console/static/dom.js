// Describes elements, and patches the page to match, so that a refresh keeps focus and selection.
// Strings only ever become text nodes: nothing from Redis can turn into markup.

const SVG = "http://www.w3.org/2000/svg";
const applied = new WeakMap();

/** `h("td.number", {title: "…"}, child, …)`. The properties are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const given = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  const names = [...classes, given.class].filter(Boolean).join(" ");
  return { tag: tag || "div", props: { ...given, class: names || null }, children: rest };
}

// What is left out keeps its place as empty text, so that its coming moves no focus to a neighbour.
export function patch(parent, ...descriptions) {
  const wanted = descriptions.flat(Infinity).map((each) => inOrder(each || (each === 0 ? 0 : "")));
  wanted.forEach((each, at) => {
    const present = parent.childNodes[at];
    const node = fits(present, each) ? present : create(each, parent);
    if (each.tag) update(node, each);
    else if (node.data !== String(each)) node.data = each;
    if (!present) parent.append(node);
    else if (node !== present) present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// These would turn the text that follows them around, ours too.
function inOrder(child) {
  const spelled = (mark) => `\\u${mark.charCodeAt(0).toString(16)}`;
  return typeof child === "string" ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, spelled) : child;
}

// An element with another `key` is replaced, so a click begun on one row never ends on another.
function fits(node, { tag, props }) {
  if (!tag) return node instanceof Text;
  return node?.localName === tag && applied.get(node)?.key === props.key;
}

function create({ tag }, parent) {
  if (!tag) return new Text();
  return document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
}

function update(element, { props, children }) {
  const before = applied.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name] ?? false;
    if (name === "checked") element.checked = value;
    else if (name === "key" || props[name] === before[name]) continue;
    else if (name.startsWith("on")) element[name] = value || null;
    else if (name === "style") element.style.cssText = value || "";
    else if (value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  applied.set(element, props);
  patch(element, children);
}
