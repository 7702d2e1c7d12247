"""Look at mail without marking it as read: lists, threads, search, and the index behind them."""
