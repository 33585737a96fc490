from matrixgen.cli.process import program

program()
