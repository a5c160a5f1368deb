"""The `nexttake` command. Heavy modules are imported only inside the commands that need them."""
