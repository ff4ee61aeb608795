"""Where and in what shards the missing cells run. The only package that imports Ray."""
