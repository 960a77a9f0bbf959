package ui

import (
	"io"
	"log"

	"github.com/go-logr/logr"
	"github.com/sirupsen/logrus"
	"go.opentelemetry.io/otel"
	"google.golang.org/grpc/grpclog"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// Silence stops the libraries' loggers from writing to standard error. Call it first thing in main.
func Silence() {
	log.SetOutput(io.Discard)
	logrus.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	otel.SetLogger(logr.Discard())
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(error) {}))
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
}
