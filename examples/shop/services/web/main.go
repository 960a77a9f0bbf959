// The web service serves the shop's page, and passes the page's calls on to the api service.
package main

import (
	_ "embed"
	"html/template"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"example.com/shop/internal/serve"
)

//go:embed page.html
var pageText string

func main() {
	api, err := url.Parse(os.Getenv("API_URL"))
	if err != nil {
		log.Fatal("API_URL: ", err)
	}
	page := template.Must(template.New("page").Parse(pageText))
	shop := struct {
		Title    string
		Products []string
	}{os.Getenv("TITLE"), strings.Split(os.Getenv("PRODUCTS"), ",")}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		if err := page.Execute(w, shop); err != nil {
			log.Print(err)
		}
	})
	mux.Handle("/api/", httputil.NewSingleHostReverseProxy(api))
	serve.Run(mux)
}
