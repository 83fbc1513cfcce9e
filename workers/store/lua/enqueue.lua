-- Enqueue messages that need more than an XADD.
-- uses: enqueueing

return enqueue_each(add_new)
