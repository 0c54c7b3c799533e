"""Small computations whose quickest form depends on the backend. All forms give one result."""
