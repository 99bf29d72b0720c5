from omnitable.cli import main

main()
