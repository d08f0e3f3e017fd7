"""`paper`: the paper's figures and claims."""
