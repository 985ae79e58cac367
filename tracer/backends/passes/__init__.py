"""Graph passes that make code faster, or put it in a form that Inductor can take. None changes the results."""
