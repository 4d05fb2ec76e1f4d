# `smoke`, with three people's votes on each pair.
preset: smoke
labeller: human
votes_per_pair: 3
