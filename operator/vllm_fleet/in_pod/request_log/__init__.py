"""The request log and the copies. Every pod carries these modules in an annotation, so keep them small."""
