"""The drain rates as a bar chart in SVG."""

from statistics import median

from .peers import PEERS
from .results import number

PANELS = {
    "drain.sync": "Sync handler",
    "drain.async": "Async handler",
    "drain.tasks": "20 kinds of task",
    "drain.results": "With results stored",
}
US = "workqueue"
WIDTH, TOP, ROW, BAR, GAP = 820, 76, 26, 20, 16
LEFT, SPAN = 310, 430  # Where the bars begin, and the length of the longest.
INK, FAINT = "#1f2328", "#59636e"
OURS, PEER = "#0969da", "#818b98"


def chart(results):
    panels = {title: contenders(results, group) for group, title in PANELS.items()}
    highest = max((max(rates) for panel in panels.values() for rates in panel.values()), default=1)
    bars, top = [], TOP
    for title, panel in panels.items():
        bars.append(f'<text x="24" y="{top + 15}" font-weight="bold">{title}</text>')
        for name, rates in panel.items():
            bars += bar(name, rates, top, SPAN / highest)
            top += ROW
        top += GAP
    height = top
    heading = "Messages a second, one worker process, against the two fastest peers"
    caption = "No-op handler, 100-byte JSON. Bars are medians; lines span the rounds."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">',
        f"<title>{heading}</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="24" y="32" font-size="17" font-weight="bold">{heading}</text>',
        f'<text x="24" y="53" font-size="13" fill="{FAINT}">{caption}</text>',
    ]
    return "\n".join([*lines, *bars, "</svg>\n"])


def contenders(results, group):
    """The samples of ours and of the two fastest peers, fastest first."""
    titles = {"ours": US} | {peer.name: peer.title for peer in PEERS}
    rates = {
        title: results.samples(f"{group}.{name}", "rate")
        for name, title in titles.items()
        if results.rounds(f"{group}.{name}")
    }
    ranked = sorted(rates, key=lambda title: -median(rates[title]))
    shown = [US, *[title for title in ranked if title != US][:2]]
    return {title: rates[title] for title in ranked if title in shown}


def bar(title, samples, top, scale):
    colour = OURS if title == US else PEER
    rate, middle = median(samples), top + BAR // 2
    low, high = LEFT + min(samples) * scale, LEFT + max(samples) * scale
    text = f'y="{middle + 5}" font-weight="{"bold" if colour == OURS else "normal"}"'
    return [
        f'<text x="{LEFT - 12}" {text} text-anchor="end">{title}</text>',
        f'<rect x="{LEFT}" y="{top}" width="{rate * scale:.1f}" height="{BAR}" fill="{colour}"/>',
        f'<path d="M{low:.1f} {middle}H{high:.1f}" stroke="{INK}" stroke-width="1.5"/>',
        f'<text x="{high + 8:.1f}" {text}>{number(rate)}</text>',
    ]
