from .cases import Cases as Cases
