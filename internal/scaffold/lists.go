package scaffold

import (
	"fmt"
	"slices"
)

// appendNew appends the items that a list lacks. It never writes to the list's array, which a copy may share.
func appendNew[T comparable](list []T, items ...T) []T {
	list = slices.Clip(list)
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

func mapped[T, U any](list []T, convert func(T) U) (converted []U) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func without[T comparable](list, unwanted []T) []T {
	return filter(list, func(item T) bool { return !slices.Contains(unwanted, item) })
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}

// trueFirst is a comparison that sorts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// takenNames are those that have been given out.
type takenNames []string

// add gives out a name, with a number after it if it is taken.
func (taken *takenNames) add(base string) string {
	name := base
	for n := 2; slices.Contains(*taken, name); n++ {
		name = fmt.Sprint(base, "-", n)
	}
	*taken = append(*taken, name)
	return name
}
