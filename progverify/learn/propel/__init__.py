"""PROPEL (Verma, Le, Yue and Chaudhuri, 2019), and imitation learning from a teacher."""
