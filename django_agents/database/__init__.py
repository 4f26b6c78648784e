"""The app's connection, its clock and transactions, and what differs between databases."""
