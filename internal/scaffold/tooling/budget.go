package tooling

import "errors"

const (
	// maxExpansion is the number of bytes that the variables and loops of one file may expand to.
	maxExpansion = 16 << 20
	// stepCost is what a statement counts as, so that nested loops end even if they expand no text.
	stepCost = 64
)

var errTooMuchExpansion = errors.New("its variables or loops expand to more than the limit of 16 MiB")

// budget bounds the time and memory that one file may take. A reader spends it before it expands anything.
type budget struct{ spent int }

// spend reports whether the reader may go on.
func (b *budget) spend(bytes int) bool {
	b.spent += bytes
	return !b.exceeded()
}

func (b *budget) exceeded() bool { return b.spent > maxExpansion }

func totalLength(texts []string) (length int) {
	for _, text := range texts {
		length += len(text) + 1
	}
	return length
}
