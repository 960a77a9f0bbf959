// The worker service has the api service refill the shelves from time to time.
package main

import (
	"errors"
	"log"
	"net/http"
	"os"
	"time"

	"example.com/shop/internal/serve"
)

var client = &http.Client{Timeout: 5 * time.Second}

func refill(api string) error {
	response, err := client.Post(api+"/refill", "", nil)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func main() {
	interval, err := time.ParseDuration(os.Getenv("REFILL_EVERY"))
	if err != nil {
		log.Fatal("REFILL_EVERY: ", err)
	}
	go func() {
		for range time.Tick(interval) {
			if err := refill(os.Getenv("API_URL")); err != nil {
				log.Print("refilling the shelves: ", err)
				continue
			}
			log.Print("refilled the shelves")
		}
	}()
	serve.Run(http.NewServeMux())
}
