preset: quickstart
seeds: 0-2
