-- Like `enqueue`, for messages that may replace others. That needs far more of the libraries.
-- uses: enqueueing

return enqueue_each(add)
