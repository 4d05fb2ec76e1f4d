"""Files that belong to the user and lie outside the store.

    user_tables  reading tables as people save them
    sheets       writing tables that a spreadsheet opens safely
    outputs      writing files where `--out` says

Of `orchestrator`, it may import only `errors`.
"""
