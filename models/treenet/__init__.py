"""TreeNet (Lee et al., 2015) with the multiple choice losses MCL and CMCL (Lee et al., 2016 and 2017)."""
