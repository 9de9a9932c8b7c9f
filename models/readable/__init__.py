"""The readable tree: one hard tree whose printed rules are the model.

`learning` finds the `rules`, which are plain data and are what is stored. From them `tree` builds the module that
predicts, and `naming`, `wording` and `explaining` make what people read. `forms` lists the kinds of tree, and
says which of several is preferred.
"""
