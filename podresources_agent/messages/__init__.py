"""The model as messages of our API. The server sends them, and the history stores them."""
