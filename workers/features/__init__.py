"""What a queue can do beyond storing and leasing messages, each in a folder of its own."""
