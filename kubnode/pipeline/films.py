from kubnode.pipeline.film import examine_film as examine

__all__ = ["examine"]
