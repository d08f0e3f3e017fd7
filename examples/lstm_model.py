"""A model of your own for the lab:

dualprocess train --model examples/lstm_model.py:LSTM --causal --vocab 200 --layers 1 \
    --batch 32 --lr 3e-3 --steps 3000 --every None 1 --reset-std init
"""

from torch import nn


class LSTM(nn.Module):
    """The lab passes the number of ids, and those of its flags that are named here."""

    def __init__(self, tokens, width=64, layers=1):
        super().__init__()
        self.table = nn.Embedding(tokens, width)
        self.lstm = nn.LSTM(width, 2 * width, layers, batch_first=True)
        self.narrow = nn.Linear(2 * width, width)
        self.output = nn.Linear(width, tokens)
        self.output.weight = self.table.weight  # Tied, so that it can give a token that is new.
        nn.init.normal_(self.table.weight, std=0.3)

    def forward(self, ids):
        states, _ = self.lstm(self.table(ids))
        return self.output(self.narrow(states))
