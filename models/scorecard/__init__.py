"""The scorecard: a sum of hard DNDTs of one or two columns each, whose printed tables are the model.

`learning` finds the `card`, which is plain data and is what is stored. From it `forest` builds the module that
predicts.
"""
