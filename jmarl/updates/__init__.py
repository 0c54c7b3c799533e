"""The mathematics, as pure functions that know no environment, file or command line."""
