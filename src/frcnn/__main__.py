from frcnn.cli import program

program()
