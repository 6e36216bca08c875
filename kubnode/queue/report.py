from kubnode.queue.replacement import kind_of

__all__ = ["kind_of"]
