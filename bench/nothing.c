// The shortest program, for timing how long one takes to start.

int main(void) { return 0; }
