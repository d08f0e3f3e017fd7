"""The page of a `prior` folder."""
