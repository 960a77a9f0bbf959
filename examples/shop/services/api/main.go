// The api service keeps the stock, in memory, and takes orders.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"

	"example.com/shop/internal/serve"
)

const shelfSize = 10

type stock struct {
	mu   sync.Mutex
	left map[string]int
}

func (s *stock) list(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.left)
}

func (s *stock) order(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	product := r.PathValue("product")
	switch left, known := s.left[product]; {
	case !known:
		http.NotFound(w, r)
	case left == 0:
		http.Error(w, "sold out", http.StatusConflict)
	default:
		s.left[product]--
		log.Printf("sold %q", product)
	}
}

func (s *stock) refill(http.ResponseWriter, *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for product := range s.left {
		s.left[product] = shelfSize
	}
}

func main() {
	s := &stock{left: map[string]int{}}
	for product := range strings.SplitSeq(os.Getenv("PRODUCTS"), ",") {
		s.left[product] = shelfSize
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/stock", s.list)
	mux.HandleFunc("POST /api/orders/{product}", s.order)
	mux.HandleFunc("POST /refill", s.refill)
	serve.Run(mux)
}
