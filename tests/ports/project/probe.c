// The build runs this, and keeps its status.

int main(void) { return 42; }
