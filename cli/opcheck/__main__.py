from opcheck.main import main

main()
