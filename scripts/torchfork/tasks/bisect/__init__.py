"""`bisect`: the first revision of upstream at which the stack stops working."""
