package chart

import (
	"fmt"
	"reflect"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

var errTooLarge = fmt.Errorf("its result is larger than the limit of %d MiB", textfile.MaxSize>>20)

// joiningFuncs are the template functions that join or repeat their arguments, with a limit on the result.
// A loop that feeds one its own result would otherwise use up the machine's memory in a few dozen steps.
var joiningFuncs = sync.OnceValue(func() template.FuncMap {
	funcs := template.FuncMap{"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln}
	all := sprig.TxtFuncMap()
	for _, name := range []string{"cat", "concat", "join", "repeat", "replace"} {
		funcs[name] = all[name]
	}
	for name, function := range funcs {
		funcs[name] = limited(reflect.ValueOf(function))
	}
	return funcs
})

// limited panics if the function's result is too large. text/template reports that as an error, with the line.
func limited(function reflect.Value) any {
	call := function.Call
	if function.Type().IsVariadic() {
		call = function.CallSlice
	}
	return reflect.MakeFunc(function.Type(), func(args []reflect.Value) []reflect.Value {
		results := call(args)
		if sizeOf(results[0].Interface()) > textfile.MaxSize {
			panic(errTooLarge)
		}
		return results
	}).Interface()
}

func sizeOf(result any) int {
	const itemSize = 16 // of an interface value
	text, _ := result.(string)
	list, _ := result.([]any)
	return len(text) + len(list)*itemSize
}
