local queue, args = ...
local marks = require('features.outbox.marks')

queue:allow_when_full()
for _, token in ipairs(args.tokens) do
  marks.drop_after(queue, token, args.after)
end
