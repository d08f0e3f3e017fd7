"""`prior`: learning the distribution from which a frozen model's new tokens are drawn.

It gives the repeated words of passages new tokens, and trains only the parameters of the draw.
`forgetting/prior.py` has what it saves. The default passages are model-written.
"""
