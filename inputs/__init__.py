"""Files to checked arrays: tables, images, splits and the schema that says how they were read."""
