// Notes keeps lines of text on a volume. Anyone may read them; adding one takes the token.
package main

import (
	"log"
	"os"
)

const dataDir = "/data"

func main() {
	commands := map[string]func() error{"serve": serve, "migrate": migrate}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: notes serve|migrate")
	}
	if err := commands[os.Args[1]](); err != nil {
		log.Fatal(err)
	}
}
