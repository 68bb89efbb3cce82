<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.gradwire</groupId>
    <artifactId>gradwire-parent</artifactId>
    <version>0.1.0-SNAPSHOT</version>
    <relativePath>../../pom.xml</relativePath>
  </parent>

  <artifactId>gradwire-djl</artifactId>
  <description>Data-parallel training for the Deep Java Library.</description>

  <properties>
    <module.name>io.gradwire.djl</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-training</artifactId>
    </dependency>
    <!-- So that setting GRADWIRE_SERVERS is all that it takes to train through servers. -->
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-parameter-server</artifactId>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>ai.djl</groupId>
      <artifactId>api</artifactId>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>ai.djl.pytorch</groupId>
      <artifactId>pytorch-engine</artifactId>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <profiles>
    <!-- A quick build compiles no tests, so it needs neither the test jar nor the engine's native code. -->
    <profile>
      <id>tests</id>
      <activation>
        <property>
          <name>!quick</name>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>io.gradwire</groupId>
          <artifactId>gradwire-collectives</artifactId>
          <type>test-jar</type>
        </dependency>
        <dependency>
          <groupId>io.gradwire</groupId>
          <artifactId>gradwire-testkit</artifactId>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>ai.djl.pytorch</groupId>
          <artifactId>pytorch-jni</artifactId>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>ai.djl.pytorch</groupId>
          <artifactId>${pytorch.native}</artifactId>
          <version>${pytorch.version}</version>
          <classifier>${pytorch.platform}</classifier>
          <scope>test</scope>
        </dependency>
      </dependencies>
    </profile>
    <!-- PyTorch has no build for these. -->
    <profile>
      <id>macosx-x86_64</id>
      <activation>
        <os>
          <family>mac</family>
          <arch>x86_64</arch>
        </os>
      </activation>
      <properties>
        <skipTests>true</skipTests>
      </properties>
    </profile>
  </profiles>
</project>
