"""The forest of DNDTs that gradient boosting grows."""
