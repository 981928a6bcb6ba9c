from pzkm._cli import main

main()
