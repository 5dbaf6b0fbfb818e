from progverify.cli import main

main()
