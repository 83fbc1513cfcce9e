"""The outbox: messages that wait in the app's database until its transaction has committed."""
