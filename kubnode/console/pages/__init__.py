"""The pages behind the login, with a module for each entry of the menu."""
