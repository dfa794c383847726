// Shout serves HTTP on loopback and calls itself from several goroutines. Each request runs a child process.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func shout(response http.ResponseWriter, request *http.Request) {
	command := exec.Command("tr", "a-z", "A-Z")
	command.Stdin = request.Body
	must(response.Write(must(command.Output())))
}

func ask(url, word string, answer chan<- string) {
	response := must(http.Post(url, "text/plain", strings.NewReader(word)))
	defer response.Body.Close()
	answer <- string(must(io.ReadAll(response.Body)))
}

func main() {
	// This loop never yields, so the collector must preempt it with a signal.
	go func() {
		for {
		}
	}()

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, http.HandlerFunc(shout))

	var answers []chan string
	for _, word := range strings.Fields("goroutines signals processes sockets") {
		answer := make(chan string)
		answers = append(answers, answer)
		go ask("http://"+listener.Addr().String(), word, answer)
	}
	for _, answer := range answers {
		fmt.Println(<-answer)
		runtime.GC()
	}
}
