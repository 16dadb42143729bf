"""Does this operator keep its dtype and its precision?"""
