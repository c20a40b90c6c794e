from oss_perception.cli import main

main()
