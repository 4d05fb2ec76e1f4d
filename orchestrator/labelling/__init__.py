"""Rounds that people label: their votes and links, and files for other platforms.

    rounds      a round and its stored votes. Start here
    tally       which of those votes count
    sealed      a round after its label stage: its pairs, votes and labels
    answered    keeping its pairs and labels when its stages are done again
    losses      what is left of damaged votes, and why a total may be too low
    annotators  the links that let people in, and who is excluded
    participants  the completion codes that have been earned, and each person's totals
    overview    figures on the open rounds and their annotators
    exports     the open rounds as files, for a spreadsheet or a crowd platform
    imports     the votes that come back, which `vote_files` reads
    text        all of that in words, for a terminal

The web service is in `workers.service`.
"""
