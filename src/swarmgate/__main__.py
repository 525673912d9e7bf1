from swarmgate.cli import main

main()
