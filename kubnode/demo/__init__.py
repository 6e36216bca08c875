"""The demo: a real node and a stand-in PACS on loopback, and a phantom sent between them."""
